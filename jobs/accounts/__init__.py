"""Users and their groups, as an administrator manages them."""

"""Users and their groups, as an administrator manages them. Only for Django's own user model."""

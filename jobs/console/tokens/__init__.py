"""The page on which people make and revoke API tokens."""

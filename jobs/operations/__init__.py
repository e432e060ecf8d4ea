"""The only way to change the repository. Permissions and the audit trail are here, so no two faces can disagree."""

"""What all file writers share."""

"""What all file readers share. Start at reader.py."""

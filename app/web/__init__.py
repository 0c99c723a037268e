"""What the pages of every feature share: reading forms, saving concurrent edits and formatting values."""

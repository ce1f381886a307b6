"""A module per command. Each has an `app`, and imports what is slow only when it runs."""

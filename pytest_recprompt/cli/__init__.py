"""The `recprompt` command. Private."""

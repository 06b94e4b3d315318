"""A variant behind the chat-completions API."""

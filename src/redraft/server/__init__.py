"""A variant behind OpenAI's chat-completions and Responses APIs."""

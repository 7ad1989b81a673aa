"""Images that are drawn or altered on demand."""

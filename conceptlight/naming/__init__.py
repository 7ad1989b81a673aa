"""Features born with names: what a vision-language model says of each part, carried over to the frozen encoder."""

"""`make bench`: each module's `rows` times one part of conceptlight against a peer, in the same process."""

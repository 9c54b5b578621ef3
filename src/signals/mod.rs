//! What the host and the services say about their load.

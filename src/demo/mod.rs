//! The built-in shop and its load.

//! Import, replay and tune.

//! Tests of overload.

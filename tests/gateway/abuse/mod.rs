//! Tests of abuse.

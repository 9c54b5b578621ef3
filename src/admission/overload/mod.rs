//! The overload controller.

//! The overload controller.

mod cause;

pub use self::cause::{Cause, Signal};

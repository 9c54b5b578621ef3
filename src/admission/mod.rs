//! Decisions only. Nothing here reads a clock, draws a random number, logs or awaits, so the live
//! gateway, the simulator and `replay` all run the same code. `guards` puts it to work.

pub mod breaker;
pub mod overload;
pub mod rate_limit;
pub mod servers;
pub mod shapes;

/// A length of time, or a moment counted from any fixed start. These decisions are mostly
/// statistics over times, so they keep them as floats.
pub type Seconds = f64;

/// The moment of something that has not happened: everything is long after it.
const NEVER: Seconds = f64::NEG_INFINITY;

/// What a finished call says about its upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It answered, and the answer is not one of the route's failures.
    Success,
    /// It failed, timed out or could not be reached.
    Failure,
    /// The client left first. That proves nothing, unless the call was already slow.
    Abandoned,
}

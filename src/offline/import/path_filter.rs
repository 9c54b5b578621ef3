//! What one of a source's filters does to a path.

/// One filter that changes the path.
#[derive(Clone, Debug)]
pub(super) enum PathStep {
    Strip(u16),
    Prefix(String),
    Set(String),
    Replace(Replace),
}

/// A regular expression that is plain text, perhaps with a group for the rest of the path.
#[derive(Clone, Debug)]
pub(super) struct Replace {
    pub(super) text: String,
    /// Whether the text must start the path.
    pub(super) anchored: bool,
    pub(super) rest: Rest,
    /// The replacement, cut wherever it uses the group.
    pub(super) with: Vec<String>,
}

/// What a regular expression does with the path after its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rest {
    /// It stays where it is.
    Untouched,
    /// There must be none.
    Forbidden,
    Captured,
    /// Captured without its first slash.
    CapturedAfterSlash,
}

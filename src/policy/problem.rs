//! Something wrong with a policy, and where.

/// A mistake or a warning, attached to a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The keys that lead to it; an item of a list is its index from 0.
    pub path: Vec<String>,
    /// What is wrong and what to do.
    pub message: String,
}

impl Problem {
    /// A problem at the key that `path` leads to.
    pub fn new(path: impl IntoIterator<Item: AsRef<str>>, message: impl Into<String>) -> Self {
        Self {
            path: path
                .into_iter()
                .map(|key| key.as_ref().to_owned())
                .collect(),
            message: message.into(),
        }
    }
}

/// The most characters in the name of a route, an upstream, a switch, a level or a cluster.
pub(super) const MAX_NAME: usize = 200;

/// The rule for names, if `name` breaks it.
pub(super) fn why_no_name(name: &str) -> Option<String> {
    let fits = (1..=MAX_NAME).contains(&name.chars().count());
    (!fits || name.contains(char::is_control))
        .then(|| format!("a name has 1 to {MAX_NAME} characters and no control characters"))
}

/// Says that `name` is no known `kind` of thing, and names the nearest one.
pub fn unknown(kind: &str, name: &str, known: impl IntoIterator<Item: AsRef<str>>) -> String {
    /// More names than this are noise.
    const LISTED: usize = 20;
    let known: Vec<_> = known.into_iter().collect();
    let known: Vec<&str> = known.iter().map(AsRef::as_ref).collect();
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let nearest = known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let hint = match nearest {
        None => "none is known here".to_owned(),
        Some(nearest) if likeness(nearest) > 0.8 || known.len() > LISTED => {
            format!("did you mean `{nearest}`?")
        }
        Some(nearest) => format!("the nearest is `{nearest}`, of: {}", known.join(", ")),
    };
    format!("unknown {kind} `{}`; {hint}", name.escape_debug())
}

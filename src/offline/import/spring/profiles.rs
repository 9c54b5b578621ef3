//! Which documents the active profiles switch on.

use super::placeholders::default_of;
use super::{Document, has_rules};
use crate::offline::import::Options;
use crate::offline::import::report::ReportLines;
use crate::offline::import::tree::{ConfigNode, MAX_DEPTH};

impl Document {
    /// Profile expressions of which one must hold; none for a document that always applies.
    fn conditions(&self) -> Vec<&str> {
        let legacy = self.root.at("spring.profiles");
        let legacy = legacy.filter(|node| node.is_list() || node.value.is_some());
        match (self.root.at("spring.config.activate.on-profile"), legacy) {
            (Some(node), _) => node.list(),
            (None, Some(node)) if node.is_list() => node.list(),
            (None, Some(node)) => node
                .scalar()
                .into_iter()
                .flat_map(|text| text.split(','))
                .collect(),
            (None, None) => Vec::new(),
        }
    }
}

/// The documents that apply, from the weakest to the strongest.
pub(super) fn select(
    mut documents: Vec<Document>,
    options: &Options,
    notes: &mut ReportLines,
) -> Vec<ConfigNode> {
    let active = active(&documents, options);
    let named = |profile: &String| {
        documents.iter().any(|document| {
            document.file_profile.as_ref() == Some(profile)
                || (document.conditions().iter()).any(|text| text.contains(profile.as_str()))
                || document
                    .root
                    .below("spring.profiles.group")
                    .iter()
                    .any(|group| group.key == *profile)
        })
    };
    for profile in options.profiles.iter().filter(|profile| !named(profile)) {
        notes.note(format!(
            "--profile {profile}: no document or file name has this profile"
        ));
    }
    if active != ["default"] {
        notes.note(format!("active profiles: {}", active.join(", ")));
    }
    // Of two profiles' files, that of the later profile wins.
    documents.sort_by_key(|document| {
        let own = document.file_profile.as_ref();
        active.iter().position(|profile| Some(profile) == own)
    });
    documents.retain(|document| {
        let (conditions, file) = (document.conditions(), &document.root.file);
        let on_platform = document.root.at("spring.config.activate.on-cloud-platform");
        let why = match &document.file_profile {
            Some(profile) if !active.contains(profile) => {
                format!("the profile `{profile}`; add --profile {profile}")
            }
            _ if !conditions.is_empty()
                && !conditions.iter().any(|text| holds(text, &active, 0)) =>
            {
                format!(
                    "the profile `{}`; choose with --profile",
                    conditions.join(", ")
                )
            }
            _ if on_platform.is_some() => {
                "a cloud platform; remove `on-cloud-platform` to import it".into()
            }
            _ => return true,
        };
        if has_rules(&document.root) {
            notes.dropped(format!("{file}: rules that apply only with {why}"));
        }
        false
    });
    documents
        .into_iter()
        .map(|document| document.root)
        .collect()
}

fn active(documents: &[Document], options: &Options) -> Vec<String> {
    let unconditional =
        |document: &&Document| document.file_profile.is_none() && document.conditions().is_empty();
    let listed = |path: &str| -> Vec<String> {
        let mut documents = documents.iter().rev().filter(unconditional);
        let Some(node) = documents.find_map(|document| document.root.at(path)) else {
            return Vec::new();
        };
        let texts = node
            .children
            .iter()
            .chain([node])
            .filter_map(ConfigNode::scalar);
        let texts = texts.filter_map(|text| default_of(text, &options.variables));
        let names = texts.flat_map(|text| text.split(',')).map(str::trim);
        names
            .filter(|name| !name.is_empty() && !name.contains('@'))
            .map(str::to_owned)
            .collect()
    };
    let choices = [
        options.profiles.clone(),
        listed("spring.profiles.active"),
        listed("spring.profiles.default"),
    ];
    let chosen = choices.into_iter().find(|names| !names.is_empty());
    let mut active = listed("spring.profiles.include");
    for profile in chosen.unwrap_or_else(|| vec!["default".into()]) {
        let members = listed(&format!("spring.profiles.group.{profile}"));
        active.push(profile);
        active.extend(members);
    }
    active
}

/// Evaluates an expression such as `prod & !(eu | us)`.
fn holds(expression: &str, active: &[String], depth: usize) -> bool {
    let expression = expression.trim();
    let inner = |text| depth < MAX_DEPTH && holds(text, active, depth + 1);
    let mut nesting = 0_i32;
    let operator = expression.char_indices().find(|(_, c)| {
        nesting += i32::from(*c == '(') - i32::from(*c == ')');
        nesting == 0 && matches!(c, '&' | '|')
    });
    match operator {
        Some((at, '&')) => inner(&expression[..at]) && inner(&expression[at + 1..]),
        Some((at, _)) => inner(&expression[..at]) || inner(&expression[at + 1..]),
        None if expression.starts_with('!') => !inner(&expression[1..]),
        None => match expression
            .strip_prefix('(')
            .and_then(|rest| rest.strip_suffix(')'))
        {
            Some(enclosed) => inner(enclosed),
            None => active.iter().any(|profile| profile == expression),
        },
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn expressions_follow_spring() {
        let active = ["prod".to_owned(), "eu".to_owned()];
        for (expression, expected) in [
            ("prod", true),
            ("!prod", false),
            ("prod & us", false),
            ("dev | eu", true),
            ("prod & !(eu | us)", false),
            ("(dev | prod) & (eu | us)", true),
        ] {
            assert_eq!(
                super::holds(expression, &active, 0),
                expected,
                "{expression}"
            );
        }
    }
}

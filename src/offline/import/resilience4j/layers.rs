//! An instance's settings, laid over those that it inherits.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};

use crate::offline::excerpt;
use crate::offline::import::spring;
use crate::offline::import::tree::{ConfigNode, relaxed};
use crate::policy::unknown;

/// The longest chain of `baseConfig`.
const MAX_ANCESTORS: usize = 32;

/// One of Resilience4j's modules, as far as the files configure it.
#[derive(Clone, Copy)]
pub(super) struct Module<'a> {
    pub(super) name: &'static str,
    pub(super) node: Option<&'a ConfigNode>,
}

/// Blocks of settings, the strongest first.
#[derive(Clone)]
pub(super) struct Layers<'a> {
    /// The module and instance, for messages.
    pub(super) place: String,
    pub(super) blocks: Vec<&'a ConfigNode>,
}

impl<'a> Module<'a> {
    pub(super) const GROUPS: [&'static str; 3] = ["instances", "backends", "limiters"];

    pub(super) fn instances(self) -> impl Iterator<Item = &'a ConfigNode> {
        let groups = Self::GROUPS.into_iter();
        groups.flat_map(move |group| self.node.map_or(&[][..], |node| node.below(group)))
    }

    pub(super) fn configs(self) -> &'a [ConfigNode] {
        self.node.map_or(&[], |node| node.below("configs"))
    }

    pub(super) fn instance(self, name: &str) -> Option<&'a ConfigNode> {
        (Self::GROUPS.iter()).find_map(|group| self.node?.child(group)?.child(name))
    }

    pub(super) fn config(self, name: &str) -> Option<&'a ConfigNode> {
        self.node?.child("configs")?.child(name)
    }

    /// The settings of the instance `name`, listed or not. The breaker differs from the other
    /// modules: it finds a config by its own name, and its named configs do not inherit `default`.
    pub(super) fn layers(self, name: &str) -> anyhow::Result<Layers<'a>> {
        let is_breaker = self.name == "circuitbreaker";
        let place = format!("resilience4j.{} `{}`", self.name, excerpt(name));
        let mut blocks: Vec<_> = self.instance(name).into_iter().collect();
        let base = |block: &ConfigNode| block.text("baseConfig").map(str::to_owned);
        let mut parent = blocks.first().copied().and_then(base);
        if parent.is_none() && (is_breaker || blocks.is_empty()) && self.config(name).is_some() {
            parent = Some(name.to_owned());
        }
        let inherits_default = !is_breaker || parent.is_none();
        if parent.is_none() && self.config("default").is_some() {
            parent = Some("default".into());
        }
        while let Some(name) = parent {
            let Some(config) = self.config(&name) else {
                let known = self.configs().iter().map(|config| &config.key);
                bail!("{place}: baseConfig: {}", unknown("config", &name, known));
            };
            ensure!(
                blocks.len() < MAX_ANCESTORS,
                "{place}: baseConfig leads in a circle"
            );
            blocks.push(config);
            parent = base(config);
        }
        blocks.extend(self.config("default").filter(|_| inherits_default));
        for block in &blocks {
            block.used.set(true);
        }
        Ok(Layers { place, blocks })
    }
}

impl<'a> Layers<'a> {
    /// The strongest block's node for `key`. A variable with no value counts as not set.
    pub(super) fn node(&self, key: &str) -> Option<&'a ConfigNode> {
        let mut nodes = self.blocks.iter().filter_map(|block| block.child(key));
        nodes.find(|node| match node.scalar() {
            Some(text) => !text.contains("${"),
            None => !node.children.is_empty(),
        })
    }

    /// Only the strongest block that sets `key`.
    pub(super) fn block_with(&self, key: &str) -> Self {
        let alone = |block: &&'a ConfigNode| Self {
            place: self.place.clone(),
            blocks: vec![*block],
        };
        let mut blocks = self.blocks.iter().map(alone);
        blocks
            .find(|block| block.node(key).is_some())
            .unwrap_or(Self {
                place: self.place.clone(),
                blocks: Vec::new(),
            })
    }

    /// The setting as the report names it: its key and value, or the library's `default`.
    pub(super) fn said(&self, key: &str, default: &str) -> String {
        match self.node(key).and_then(ConfigNode::scalar) {
            Some(text) => format!("{key} {}", excerpt(text)),
            None => format!("{key} {default} (library default)"),
        }
    }

    /// A value that the original would refuse to start with is an error here too.
    pub(super) fn get<T>(
        &self,
        key: &str,
        wanted: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> anyhow::Result<Option<T>> {
        let Some(node) = self.node(key) else {
            return Ok(None);
        };
        let text = node.scalar().unwrap_or("a list or keys");
        read(text).map(Some).ok_or_else(|| {
            let (file, place, text) = (&node.file, &self.place, excerpt(text));
            anyhow!(
                "{file}: {place}: {} is `{text}`, but must be {wanted}",
                node.key
            )
        })
    }

    pub(super) fn count(&self, key: &str, least: u32) -> anyhow::Result<Option<u32>> {
        let wanted = format!("a whole number, {least} or more");
        self.get(key, &wanted, |text| {
            text.parse().ok().filter(|count| *count >= least)
        })
    }

    pub(super) fn number(
        &self,
        key: &str,
        range: RangeInclusive<f64>,
    ) -> anyhow::Result<Option<f64>> {
        let wanted = format!("a number from {} to {}", range.start(), range.end());
        self.get(key, &wanted, |text| {
            text.parse().ok().filter(|number| range.contains(number))
        })
    }

    pub(super) fn duration(&self, key: &str, least: Duration) -> anyhow::Result<Option<Duration>> {
        let wanted = format!("{}, and at least {least:?}", spring::DURATION_FORMS);
        self.get(key, &wanted, |text| {
            spring::duration(text).filter(|time| *time >= least)
        })
    }

    pub(super) fn flag(&self, key: &str) -> anyhow::Result<bool> {
        Ok(self.get(key, "true or false", spring::boolean)? == Some(true))
    }

    /// One of `choices`, in any spelling.
    pub(super) fn choice(
        &self,
        key: &str,
        choices: &[&'static str],
    ) -> anyhow::Result<Option<&'static str>> {
        self.get(key, &choices.join(" or "), |text| {
            choices
                .iter()
                .copied()
                .find(|choice| relaxed(choice) == relaxed(text))
        })
    }
}

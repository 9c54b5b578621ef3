//! Holds the imports of `src` to the floors in `docs/architecture.md`, and keeps circles out of
//! every folder. A file may use its own folder's `mod.rs`, and that may use its files. It also
//! keeps the names of types apart.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A module or an item, from the crate's root.
type Name = Vec<String>;
/// Who imports whom, among the parts of one folder.
type Imports = BTreeMap<Name, BTreeSet<Name>>;

/// Each module's code, without comments and unit tests.
struct Tree(BTreeMap<Name, String>);

impl Tree {
    fn read() -> Self {
        let mut tree = Self(BTreeMap::new());
        tree.add(Path::new("src"), &[]);
        tree
    }

    fn add(&mut self, folder: &Path, module: &[String]) {
        for path in fs::read_dir(folder)
            .expect("a folder")
            .flatten()
            .map(|it| it.path())
        {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let child = [module, &[stem.to_string()]].concat();
            if path.join("mod.rs").exists() {
                self.add(&path, &child);
            } else if path.extension().is_some_and(|it| it == "rs")
                && !["lib", "main", "tests"].contains(&&*stem)
            {
                let text = fs::read_to_string(&path).expect("a source file");
                let lines = text.lines().take_while(|line| *line != "mod tests {");
                let code: Vec<_> = lines
                    .filter(|line| !line.trim_start().starts_with("//"))
                    .collect();
                let name = if stem == "mod" {
                    module.to_vec()
                } else {
                    child
                };
                self.0
                    .insert(name, code.join("\n").replace("pub(in ", "pub(in_"));
            }
        }
    }

    /// Everything of this crate that `module` names by a path.
    fn paths(&self, module: &Name) -> Vec<Name> {
        let (code, mut found) = (&self.0[module], Vec::new());
        for start in ["crate::", "super::", "self::"] {
            for (at, _) in code.match_indices(start) {
                if !code[..at].ends_with(|it: char| it == ':' || it == '_' || it.is_alphanumeric())
                {
                    expand(&mut &code[at..], module.clone(), &mut found);
                }
            }
        }
        found
    }

    /// The module that defines `name`, behind any re-exports.
    fn home(&self, name: &Name) -> Name {
        let depth = (0..=name.len())
            .rev()
            .find(|it| self.0.contains_key(&name[..*it]));
        let (module, rest) = name.split_at(depth.unwrap_or(0));
        let (module, Some(item)) = (module.to_vec(), rest.first()) else {
            return name.clone();
        };
        let defines = |module: &[String]| {
            let kinds = ["struct", "enum", "type", "const", "fn", "trait"];
            let words: Vec<_> = self.0[module]
                .split(|it: char| it != '_' && !it.is_alphanumeric())
                .collect();
            words
                .windows(2)
                .any(|pair| kinds.contains(&pair[0]) && pair[1] == item)
        };
        let passed_on =
            self.paths(&module)
                .into_iter()
                .find_map(|path| match path.split_last()? {
                    (last, _) if last == item && path != *name => Some(self.home(&path)),
                    (last, from) if last == "*" && self.0.contains_key(from) && defines(from) => {
                        Some(from.to_vec())
                    }
                    _ => None,
                });
        passed_on.unwrap_or(module)
    }

    fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for module in self.0.keys() {
            for other in self.paths(module).iter().map(|path| self.home(path)) {
                // An import between two folders counts as one of each whole folder.
                if let Some(fork) = module.iter().zip(&other).position(|(own, its)| own != its) {
                    let importer = imports.entry(module[..=fork].to_vec()).or_default();
                    importer.insert(other[..=fork].to_vec());
                }
            }
        }
        imports
    }
}

/// Reads one path such as `a::{b, c::d}` off `text`, relative to `name`.
fn expand(text: &mut &str, mut name: Name, found: &mut Vec<Name>) {
    loop {
        *text = text.trim_start();
        if text.starts_with('{') {
            while text.starts_with(['{', ',']) {
                *text = &text[1..];
                expand(text, name.clone(), found);
                *text = &text[text.find([',', '}']).unwrap_or(0)..];
            }
            *text = &text[1..];
            return;
        }
        let end = text.find(|it: char| !(it.is_alphanumeric() || "_*".contains(it)));
        let word;
        (word, *text) = text.split_at(end.unwrap_or(text.len()));
        match word {
            "" => return,
            "crate" => name.clear(),
            "super" => drop(name.pop()),
            "self" => {}
            _ => name.push(word.to_owned()),
        }
        let Some(rest) = text.strip_prefix("::") else {
            return found.push(name);
        };
        *text = rest;
    }
}

/// What is left when every part that imports none of the others is taken away, again and again.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|_, imported| !imported.is_disjoint(&left));
        if imports.len() == left.len() {
            return imports;
        }
    }
}

#[test]
fn every_module_is_on_a_floor_and_imports_only_from_those_below() {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let table = page
        .lines()
        .skip_while(|line| !line.starts_with("| Module |"));
    let mut floors = BTreeMap::new();
    for (floor, row) in table.take_while(|line| line.starts_with('|')).enumerate() {
        let names = row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2);
        floors.extend(names.map(|name| (vec![name.to_owned()], floor)));
    }
    let tree = Tree::read();
    let modules: Vec<_> = tree.0.keys().filter(|name| name.len() == 1).collect();
    assert_eq!(floors.keys().collect::<Vec<_>>(), modules);
    for (module, imported) in tree.imports().iter().filter(|(name, _)| name.len() == 1) {
        for other in imported {
            assert!(
                floors[module] < floors[other],
                "{module:?} imports {other:?}"
            );
        }
    }
}

#[test]
fn no_folder_has_a_circle_and_one_would_be_found() {
    let mut tree = Tree::read();
    assert_eq!(circles(tree.imports()), Imports::new());

    let outgoing = ["upstream", "outgoing"].map(String::from).to_vec();
    tree.0
        .get_mut(&outgoing)
        .unwrap()
        .push_str("\nuse super::{Upload, Lease as Held};");
    assert!(circles(tree.imports()).contains_key(&outgoing));
}

/// A section of the policy may share its name with what is made from it, such as a route.
#[test]
fn no_two_types_have_one_name() {
    // A macro declares these, where the search below does not look.
    let declared = ["FallbackKind", "Reason", "Signal"];
    let mut homes = BTreeMap::from(declared.map(|name| ((false, name.to_owned()), Name::new())));
    for (module, code) in &Tree::read().0 {
        for line in code.lines().filter(|line| !line.starts_with(' ')) {
            let mut words = line.split(|it: char| !it.is_alphanumeric());
            if words.any(|word| ["struct", "enum", "trait", "type"].contains(&word)) {
                let name = words.next().unwrap().to_owned();
                let other = homes.insert((module[0] == "policy", name), module.clone());
                assert_eq!(other, None, "{module:?} repeats a name: {line}");
            }
        }
    }
}

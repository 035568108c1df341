//! Reads one crate's modules, and works out which file uses names that which other file defines.
//!
//! Test code is left out. A `mod` or `pub use` line is not a use, and a re-exported name leads to
//! the file that defines it. Method calls are not seen, since finding them would take the types.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use syn::{
    Attribute, Item, UseTree, Visibility,
    visit::{self, Visit},
};

/// For each file, the other files that it imports from, each with one name as an example.
pub type Imports = BTreeMap<PathBuf, BTreeMap<PathBuf, String>>;

type Segments = Vec<String>;
/// An index into the tree's modules.
type ModuleId = usize;

const ROOT: ModuleId = 0;

#[derive(Default)]
struct Module {
    file: PathBuf,
    parent: Option<ModuleId>,
    children: BTreeMap<String, ModuleId>,
    defined: BTreeSet<String>,
    /// The names that `use` brings into scope, with their paths.
    aliases: Vec<(String, Segments)>,
    globs: Vec<Segments>,
    /// The paths in its code and in its private `use` lines.
    mentioned: BTreeSet<Segments>,
    variables: BTreeSet<String>,
}

#[derive(Clone, Copy)]
enum Meaning {
    Module(ModuleId),
    DefinedIn(ModuleId),
}

pub struct ModuleTree(Vec<Module>);

impl ModuleTree {
    pub fn load(root: &Path) -> Result<Self> {
        let mut tree = Self(Vec::new());
        tree.add(&parse(root)?, root, &root.with_file_name(""), None)?;
        Ok(tree)
    }

    /// The files that are not just for tests.
    pub fn files(&self) -> BTreeSet<&Path> {
        self.0.iter().map(|module| module.file.as_path()).collect()
    }

    /// `folder` holds the files of this module's children.
    fn add(
        &mut self,
        items: &[Item],
        file: &Path,
        folder: &Path,
        parent: Option<ModuleId>,
    ) -> Result<ModuleId> {
        let id = self.0.len();
        self.0.push(Module { file: file.to_owned(), parent, ..Module::default() });
        for item in items {
            let (attributes, name) = heading(item);
            if is_for_tests(attributes) {
                continue;
            }
            let Item::Mod(child) = item else {
                self.0[id].defined.extend(name.map(ToString::to_string));
                self.0[id].visit_item(item);
                continue;
            };
            let folder = folder.join(child.ident.to_string().trim_start_matches("r#"));
            let child_id = if let Some((_, items)) = &child.content {
                self.add(items, file, &folder, Some(id))?
            } else {
                let beside = folder.with_extension("rs");
                let file = if beside.exists() { beside } else { folder.join("mod.rs") };
                self.add(&parse(&file)?, &file, &folder, Some(id))?
            };
            self.0[id].children.insert(child.ident.to_string(), child_id);
        }
        Ok(id)
    }

    pub fn imports(&self) -> Imports {
        let mut imports = Imports::new();
        for (id, module) in self.0.iter().enumerate() {
            for path in &module.mentioned {
                if matches!(&path[..], [name] if module.variables.contains(name)) {
                    continue;
                }
                for meaning in self.resolve(id, path, &mut Vec::new()) {
                    if let Meaning::DefinedIn(source) = meaning
                        && self.0[source].file != module.file
                    {
                        let sources = imports.entry(module.file.clone()).or_default();
                        sources.entry(self.0[source].file.clone()).or_insert(path.join("::"));
                    }
                }
            }
        }
        imports
    }

    /// What `path` means in the module `from`. A name can be both a module and a function, and a
    /// name from another crate means nothing here.
    fn resolve(
        &self,
        from: ModuleId,
        path: &[String],
        pending: &mut Vec<(ModuleId, String)>,
    ) -> Vec<Meaning> {
        let mut meanings = vec![Meaning::Module(from)];
        for segment in path {
            let module = meanings.iter().find_map(|meaning| match meaning {
                Meaning::Module(id) => Some(*id),
                Meaning::DefinedIn(_) => None,
            });
            // What is left names a variant or a method.
            let Some(module) = module else { break };
            meanings = match segment.as_str() {
                "crate" => vec![Meaning::Module(ROOT)],
                "self" => vec![Meaning::Module(module)],
                "super" => Vec::from_iter(self.0[module].parent.map(Meaning::Module)),
                name => self.look_up(module, name, pending),
            };
        }
        meanings
    }

    /// `pending` holds the look-ups that led to this one, since globs can lead back to their start.
    fn look_up(
        &self,
        id: ModuleId,
        name: &str,
        pending: &mut Vec<(ModuleId, String)>,
    ) -> Vec<Meaning> {
        let module = &self.0[id];
        let mut meanings = Vec::from_iter(module.children.get(name).copied().map(Meaning::Module));
        if module.defined.contains(name) {
            meanings.push(Meaning::DefinedIn(id));
        }
        let key = (id, name.to_owned());
        if pending.contains(&key) {
            return meanings;
        }
        pending.push(key);
        let mut is_named = !meanings.is_empty();
        for (_, path) in module.aliases.iter().filter(|(alias, _)| alias == name) {
            is_named = true;
            meanings.extend(self.resolve(id, path, pending));
        }
        // A glob never overrides a name that the module has already.
        if !is_named {
            for glob in &module.globs {
                for meaning in self.resolve(id, glob, pending) {
                    if let Meaning::Module(source) = meaning {
                        meanings.extend(self.look_up(source, name, pending));
                    }
                }
            }
        }
        pending.pop();
        meanings
    }
}

impl Module {
    fn add_use(&mut self, tree: &UseTree, prefix: &[String], is_reexport: bool) {
        let extended = |name: &syn::Ident| [prefix, &[name.to_string()]].concat();
        let (alias, path) = match tree {
            UseTree::Path(step) => {
                return self.add_use(&step.tree, &extended(&step.ident), is_reexport);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(tree, prefix, is_reexport));
            }
            UseTree::Glob(_) => return self.globs.push(prefix.to_vec()),
            UseTree::Name(leaf) if leaf.ident == "self" => {
                (prefix.last().cloned().unwrap_or_default(), extended(&leaf.ident))
            }
            UseTree::Name(leaf) => (leaf.ident.to_string(), extended(&leaf.ident)),
            UseTree::Rename(leaf) => (leaf.rename.to_string(), extended(&leaf.ident)),
        };
        if !is_reexport {
            self.mentioned.insert(path.clone());
        }
        self.aliases.push((alias, path));
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(&item.tree, &[], !matches!(item.vis, Visibility::Inherited));
    }

    fn visit_impl_item_fn(&mut self, method: &syn::ImplItemFn) {
        if !is_for_tests(&method.attrs) {
            visit::visit_impl_item_fn(self, method);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.mentioned.insert(path.segments.iter().map(|part| part.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        self.variables.insert(pattern.ident.to_string());
    }

    fn visit_attribute(&mut self, _: &Attribute) {}

    /// A macro's input need not be Rust, so this takes whatever looks like `a::b` outside quotes.
    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        let text = call.tokens.to_string().replace("\\\"", "").replace(" :: ", "::");
        for code in text.split('"').step_by(2) {
            let words = code.split(|c: char| !(c.is_alphanumeric() || "_:".contains(c)));
            for path in words.filter(|word| word.contains("::")) {
                self.mentioned.insert(path.split("::").map(str::to_owned).collect());
            }
        }
    }
}

fn parse(file: &Path) -> Result<Vec<Item>> {
    let context = || format!("cannot read {}", file.display());
    let text = std::fs::read_to_string(file).with_context(context)?;
    Ok(syn::parse_file(&text).with_context(context)?.items)
}

/// An item's attributes, and the name that it defines.
fn heading(item: &Item) -> (&[Attribute], Option<&syn::Ident>) {
    match item {
        Item::Const(item) => (&item.attrs, Some(&item.ident)),
        Item::Enum(item) => (&item.attrs, Some(&item.ident)),
        Item::Fn(item) => (&item.attrs, Some(&item.sig.ident)),
        Item::Macro(item) => (&item.attrs, item.ident.as_ref()),
        Item::Static(item) => (&item.attrs, Some(&item.ident)),
        Item::Struct(item) => (&item.attrs, Some(&item.ident)),
        Item::Trait(item) => (&item.attrs, Some(&item.ident)),
        Item::Type(item) => (&item.attrs, Some(&item.ident)),
        Item::Impl(item) => (&item.attrs, None),
        Item::Mod(item) => (&item.attrs, None),
        Item::Use(item) => (&item.attrs, None),
        _ => (&[], None),
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        attribute.path().is_ident("cfg")
            && attribute.parse_args::<syn::Ident>().is_ok_and(|condition| condition == "test")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each import as `file>file`, in a crate with these files.
    fn imports(files: &[(&str, &str)]) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        for (name, code) in files {
            let path = dir.path().join(format!("{name}.rs"));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, code).unwrap();
        }
        let name =
            |path: &Path| path.strip_prefix(&dir).unwrap().with_extension("").display().to_string();
        let mut found = Vec::new();
        for (file, sources) in ModuleTree::load(&dir.path().join("lib.rs")).unwrap().imports() {
            found.extend(sources.keys().map(|source| format!("{}>{}", name(&file), name(source))));
        }
        found
    }

    #[test]
    fn a_name_leads_to_the_file_that_defines_it_however_it_is_written() {
        for code in [
            "use crate::Pool;",
            "use crate::Renamed as _;",
            "use super::pool::{self}; fn f() { pool::Pool::new(); }",
            "use crate::*; fn f(_: Vec<Pool>) {}",
            "fn f() { format!(\"{}\", crate::pool::Pool::NAME); }",
            "mod inner { fn f() { use super::super::Pool; } }",
            "use crate::pool::size;",
        ] {
            let found = imports(&[
                ("lib", "mod pool; mod user; pub use pool::*; pub use pool::Pool as Renamed;"),
                ("pool/mod", "mod size; pub use self::size::Pool; pub use size::size;"),
                ("pool/size", "pub struct Pool; pub fn size() {}"),
                ("user", code),
            ]);
            assert_eq!(found, ["user>pool/size"], "{code}");
        }
    }

    #[test]
    fn a_parent_with_code_imports_from_its_child() {
        let parent = "mod child; pub struct Error; fn f() { child::g() }";
        let found = imports(&[("lib", parent), ("child", "pub fn g() -> super::Error {}")]);
        assert_eq!(found, ["child>lib", "lib>child"]);
    }

    #[test]
    fn tests_variables_quotes_and_other_crates_are_not_imports() {
        let child = r#"use super::*; use other::Error;
            fn f(run: Error) { run; println!("crate::run"); }
            impl X { #[cfg(test)] fn g() { crate::run() } }
            #[cfg(test)] use crate::run;
            #[cfg(test)] mod absent;"#;
        let parent = "mod child; pub use child::*; pub struct Error; fn run() {}";
        assert_eq!(imports(&[("lib", parent), ("child", child)]), [""; 0]);
    }
}

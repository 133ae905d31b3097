//! Finds what each source file imports and defines. It goes by tokens, so it sees into macros too.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A module's path from its crate's root.
pub type Module = Vec<String>;

#[derive(Default)]
pub struct File {
    /// Its path from the project's root.
    pub name: String,
    pub text: String,
    pub module: Module,
    /// The other files of the crate that it names something of.
    pub imports: BTreeSet<Module>,
    pub defined_types: Vec<String>,
    /// The types that it has an `impl` block for, other than of a trait.
    pub extended_types: Vec<String>,
}

fn find_sources(directory: &Path, found: &mut Vec<PathBuf>) {
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            find_sources(&path, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            found.push(path);
        }
    }
}

fn module_of(path: &Path) -> Module {
    let mut module: Module =
        path.with_extension("").iter().map(|name| name.display().to_string()).collect();
    module.pop_if(|last| ["mod", "lib", "main"].contains(&&**last));
    module
}

/// The files of the crate in `directory`.
pub fn files(directory: &Path) -> Vec<File> {
    let (root, mut paths) = (directory.join("src"), Vec::new());
    find_sources(&root, &mut paths);
    paths.sort();
    let modules: Vec<Module> =
        paths.iter().map(|path| module_of(path.strip_prefix(&root).unwrap())).collect();
    let mut files = Vec::new();
    for (path, module) in paths.iter().zip(&modules) {
        let text = std::fs::read_to_string(path).unwrap();
        let tokens = text.parse().unwrap();
        let name = path.strip_prefix(crate::map::ROOT).unwrap().display().to_string();
        let mut file = File { name, text, module: module.clone(), ..File::default() };
        Scan { modules: &modules, file: &mut file }.tokens(tokens, module);
        file.imports.remove(module);
        files.push(file);
    }
    files
}

/// The text of a token, unless it is a group.
fn text(token: Option<&TokenTree>) -> String {
    match token {
        None | Some(TokenTree::Group(_)) => String::new(),
        Some(token) => token.to_string(),
    }
}

/// What follows the `::` that `tokens` start with.
fn after_colons(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    (text(tokens.first()) == ":" && text(tokens.get(1)) == ":").then(|| &tokens[2..])
}

struct Scan<'a> {
    modules: &'a [Module],
    file: &'a mut File,
}

impl Scan<'_> {
    fn tokens(&mut self, tokens: TokenStream, module: &Module) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        for (index, token) in tokens.iter().enumerate() {
            let before = |distance| text(index.checked_sub(distance).map(|at| &tokens[at]));
            let continues_path = before(1) == ":" && before(2) == ":";
            let rest = &tokens[index + 1..];
            match (token, &*text(Some(token))) {
                (TokenTree::Group(group), _) if before(2) == "mod" => {
                    self.tokens(group.stream(), &[module.clone(), vec![before(1)]].concat());
                }
                // `path` has read the braces of a `use`.
                (TokenTree::Group(_), _) if continues_path => {}
                (TokenTree::Group(group), _) => self.tokens(group.stream(), module),
                (_, "struct" | "enum" | "union") => {
                    self.file.defined_types.push(text(rest.first()))
                }
                (_, "impl") if ["", ";"].contains(&&*before(1)) => self.implementation(rest),
                // What `$crate` names is imported where the macro is used.
                _ if continues_path || before(1) == "$" || after_colons(rest).is_none() => {}
                (_, "crate") => self.path(&rest[2..], Vec::new()),
                (_, "self" | "super") => self.path(&tokens[index..], module.clone()),
                (_, name) => {
                    let child = [module.clone(), vec![name.to_owned()]].concat();
                    if self.modules.contains(&child) {
                        self.path(&rest[2..], child);
                    }
                }
            }
        }
    }

    /// Follows the path or the `use` tree that `tokens` start with, from `module`.
    fn path(&mut self, tokens: &[TokenTree], mut module: Module) {
        if let Some(TokenTree::Group(group)) = tokens.first() {
            let branches: Vec<TokenTree> = group.stream().into_iter().collect();
            for branch in branches.split(|token| text(Some(token)) == ",") {
                if !branch.is_empty() {
                    self.path(branch, module.clone());
                }
            }
            return;
        }
        match &*text(tokens.first()) {
            "self" => {}
            "super" => drop(module.pop()),
            name => module.push(name.to_owned()),
        }
        if let Some(rest) = tokens.get(1..).and_then(after_colons) {
            return self.path(rest, module);
        }
        while !self.modules.contains(&module) {
            module.pop();
        }
        self.file.imports.insert(module);
    }

    /// Looks at what follows `impl`.
    fn implementation(&mut self, tokens: &[TokenTree]) {
        let is_body = |token: &TokenTree| matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace);
        let (mut depth, mut names, mut last) = (0, Vec::new(), String::new());
        for token in tokens.iter().take_while(|token| !is_body(token)) {
            let word = text(Some(token));
            match &*word {
                "<" => depth += 1,
                ">" if last != "-" => depth -= 1,
                "for" | "$" if depth == 0 => return,
                "where" => break,
                _ if depth == 0 && matches!(token, TokenTree::Ident(_)) => names.push(word.clone()),
                _ => {}
            }
            last = word;
        }
        self.file.extended_types.extend(names.pop());
    }
}

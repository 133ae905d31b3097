//! Where a function comes from: the program's own code, or the standard library and dependencies.

use std::path::Path;

use super::path::plain_path;

const STANDARD_NAMESPACES: [&str; 5] = ["std", "core", "alloc", "__gnu_cxx", "__cxxabiv1"];

/// Where compilers and systems keep their sources.
const SYSTEM_SOURCES: [&str; 5] =
    ["/usr/include/", "/usr/local/include/", "/usr/lib/", "/rustc/", "/rust/deps/"];

/// Folders that hold the sources of others, wherever they lie.
const FOREIGN_FOLDERS: [&str; 11] = [
    "/registry/src/",
    "/git/checkouts/",
    "/lib/rustlib/",
    "/include/c++/",
    "/vcpkg_installed/",
    "/.conan2/",
    "/_deps/",
    "/deps/",
    "/vendor/",
    "/third_party/",
    "/third-party/",
];

/// What a function can be chosen by.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    /// Its demangled name.
    pub name: &'a str,
    /// Its source file, if that is known.
    pub file: Option<&'a str>,
    /// Its executable or library.
    pub object: &'a Path,
}

impl Candidate<'_> {
    /// Whether its name or its file shows it to be of the standard library or of a dependency.
    pub fn is_foreign(&self) -> bool {
        let is_foreign_file = |file: &str| {
            SYSTEM_SOURCES.iter().any(|root| file.starts_with(root))
                || FOREIGN_FOLDERS.iter().any(|folder| file.contains(folder))
        };
        let path = plain_path(self.name);
        let namespace = path.split_once("::").map_or("", |(first, _)| first);
        STANDARD_NAMESPACES.contains(&namespace) || self.file.is_some_and(is_foreign_file)
    }

    /// Whether it is in a library that the system has installed.
    pub fn is_in_system_library(&self) -> bool {
        let is_library = self.object.to_string_lossy().contains(".so");
        let roots = ["/lib", "/lib64", "/usr/lib", "/usr/lib64"];
        is_library && roots.iter().any(|root| self.object.starts_with(root))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_foreign_by_its_namespace_or_its_file() {
        for (name, file, expected) in [
            ("std::vector<app::Row>::size() const", None, true),
            ("<alloc::vec::Vec<app::Row> as core::ops::Drop>::drop", None, true),
            ("<app::Row as core::fmt::Debug>::fmt", None, false),
            ("tokio::spawn", Some("/home/a/.cargo/registry/src/x/tokio-1/src/lib.rs"), true),
            ("luaV_execute", Some("/build/redis/deps/lua/src/lvm.c"), true),
            ("core", Some("/build/app/core.c"), false),
        ] {
            let function = Candidate { name, file, object: "/bin/app".as_ref() };
            assert_eq!(function.is_foreign(), expected, "{name}");
        }
    }
}

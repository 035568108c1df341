//! A program with its settings, and the digests that decide when it has to restart.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
};

use stockman_api::Digest;

#[derive(Clone, Default)]
pub struct Component {
    /// The program's file name, and that of its log.
    pub name: &'static str,
    pub args: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    /// The program restarts when the content of one of these changes.
    pub reads: Vec<PathBuf>,
    /// The id of the group that it runs in, by which a firewall can know its sockets.
    pub group: Option<u32>,
}

#[derive(Clone, Copy)]
pub struct SettingsDigests {
    /// A process carries this in its environment, and a later supervisor compares it with its own.
    /// Computing it in another way would restart every program that an earlier release started.
    pub with_path: Digest,
    /// A program's file is named by its checksum, so a copy in another folder needs no restart.
    pub with_file_name: Digest,
}

impl Component {
    /// `program` is the file that runs, with links resolved.
    pub(crate) fn digests(&self, program: &Path) -> io::Result<SettingsDigests> {
        let mut inputs = Vec::new();
        for file in &self.reads {
            inputs.push(Digest::of(fs_err::read(file)?));
        }
        inputs.extend(self.group.map(|group| Digest::of(format!("group {group}"))));
        let digest = |program: &OsStr| {
            Digest::of_json(&(program.to_string_lossy(), &self.args, &self.variables, &inputs))
        };
        Ok(SettingsDigests {
            with_path: digest(program.as_os_str()),
            with_file_name: digest(program.file_name().unwrap_or_default()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digests_are_those_of_earlier_releases() {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("settings");
        fs_err::write(&file, "content").unwrap();
        let component = Component {
            name: "etcd",
            args: vec!["--flag".to_owned()],
            variables: vec![("NAME", "value".to_owned())],
            reads: vec![file],
            group: None,
        };
        let digests = component.digests(Path::new("/files/abc")).unwrap();
        let rest = format!(r#"["--flag"],[["NAME","value"]],["{}"]"#, Digest::of("content"));
        assert_eq!(digests.with_path, Digest::of(format!(r#"["/files/abc",{rest}]"#)));
        assert_eq!(digests.with_file_name, Digest::of(format!(r#"["abc",{rest}]"#)));
    }
}

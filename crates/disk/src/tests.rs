use std::fs;

use stockman_api::Digest;

use super::*;

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o777
}

fn inode(path: &Path) -> u64 {
    path.symlink_metadata().unwrap().ino()
}

#[test]
fn a_file_is_private_and_is_replaced_only_when_its_content_changes() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a/b/file");
    write(&path, "one").unwrap();
    assert_eq!(mode(&path), 0o600);
    let first = inode(&path);
    write(&path, "one").unwrap();
    assert_eq!(inode(&path), first);
    write(&path, "two").unwrap();
    assert_ne!(inode(&path), first);
    assert_eq!(fs::read(&path).unwrap(), b"two");

    drop(draft(parent(&path)).unwrap());
    assert_eq!(fs::read_dir(parent(&path)).unwrap().count(), 1);
    create_dir(&dir.path().join("c/private"), PRIVATE).unwrap();
    assert_eq!(mode(&dir.path().join("c/private")), 0o700);
}

#[test]
fn a_relative_path_starts_in_the_current_folder() {
    assert_eq!(parent(Path::new("file")), Path::new("."));
    assert_eq!(parent(Path::new("a/file")), Path::new("a"));
    assert_eq!(parent(Path::new("/")), Path::new("/"));
    assert_eq!(create_dir(Path::new(""), SHARED).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(free_bytes(Path::new("absent/folder")).unwrap() > 1 << 20);
}

#[test]
fn only_root_hands_files_over_and_only_to_another_user() {
    let cases = [(0, 1000), (0, 0), (1000, 1001), (1000, 0)];
    let verdicts = cases.map(|(writer, owner)| needs_handing_over(writer, owner));
    assert_eq!(verdicts, [true, false, false, false]);
}

#[test]
fn a_failure_names_its_file_and_keeps_its_kind_and_source() {
    let full = naming(Path::new("/a"))(ErrorKind::StorageFull.into());
    assert_eq!(full.kind(), ErrorKind::StorageFull);
    assert!(full.to_string().ends_with("; free some space there"));

    let file = NamedTempFile::new().unwrap();
    let error = write(&file.path().join("below"), "").unwrap_err();
    let expected = format!("cannot write {}: File exists (os error 17)", file.path().display());
    assert_eq!(error.to_string(), expected);
    assert!(std::error::Error::source(&error).unwrap().is::<io::Error>());
}

#[test]
fn json_that_is_absent_is_told_from_json_that_is_damaged_or_unreadable() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("numbers.json");
    assert_eq!(read_json::<Vec<u8>>(&path).unwrap(), None);
    write_json(&path, &[1, 2]).unwrap();
    assert_eq!(read_json(&path).unwrap(), Some(vec![1, 2]));
    write(&path, "[1,").unwrap();
    let error = read_json::<Vec<u8>>(&path).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    assert!(error.to_string().contains("numbers.json is damaged"), "{error}");
    assert_eq!(read_json::<Vec<u8>>(dir.path()).unwrap_err().kind(), ErrorKind::IsADirectory);
}

#[test]
fn removing_is_safe_to_repeat_and_does_not_follow_a_link() {
    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().join("folder");
    let alias = dir.path().join("alias");
    write(&folder.join("file"), "").unwrap();
    link(&folder, &alias).unwrap();
    remove(&alias).unwrap();
    assert!(folder.join("file").exists() && !alias.is_symlink());
    remove(&folder).unwrap();
    remove(&folder).unwrap();
    assert!(!folder.exists());
}

#[test]
fn links_are_moved_in_place_and_list_only_the_programs_that_exist() {
    let dir = tempfile::tempdir().unwrap();
    let content = vec![7; 300_000];
    let file = agent::File { sha256: Digest::of(&content), size: 300_000 };
    let stored = dir.path().join(file.sha256.to_string());
    write(&stored, content).unwrap();
    assert_eq!(measure(&stored).unwrap(), file);

    let root = dir.path().join("programs");
    assert!(linked_programs(&root).unwrap().is_empty());
    let gone = dir.path().join(Digest::of("gone").to_string());
    link(&gone, &root.join("bin/gone")).unwrap();
    let kubelet = root.join("bin/kubelet");
    link(&gone, &kubelet).unwrap();
    link(&stored, &kubelet).unwrap();
    let before = inode(&kubelet);
    link(&stored, &kubelet).unwrap();
    assert_eq!(inode(&kubelet), before);
    assert_eq!(linked_programs(&root).unwrap(), [("bin/kubelet".to_owned(), file)].into());
}

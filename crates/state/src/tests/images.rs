use serde_json::json;

use crate::images::{ImageStore, LoadedImage};

const UID: &str = "5b0c7f5e-52a4-4f0e-9d0b-0d5c8a3f6e11";

fn load(images: &ImageStore, name: &str, build: u32) -> LoadedImage {
    let index = json!([{ "RepoTags": [name], "Config": build.to_string() }]).to_string();
    let mut header = tar::Header::new_gnu();
    header.set_size(index.len() as u64);
    let mut archive = tar::Builder::new(images.draft(&UID.into()).unwrap());
    archive.append_data(&mut header, "manifest.json", index.as_bytes()).unwrap();
    images.add(&UID.into(), archive.into_inner().unwrap()).unwrap()
}

#[test]
fn withdrawing_an_archive_brings_back_the_one_before() {
    let folder = tempfile::tempdir().unwrap();
    let images = ImageStore::new(folder.path().join("images"));
    let listed =
        || images.list(&UID.into()).unwrap().iter().map(|image| image.archive).collect::<Vec<_>>();
    let other = load(&images, "images.test/other:1", 0).archive;
    let [first, second, third] =
        [1, 2, 3].map(|build| load(&images, "images.test/web:1", build).archive);
    assert_eq!(listed(), [other, third]);
    assert!(!images.path(&UID.into(), first.sha256).exists());
    images.withdraw(&UID.into(), third.sha256).unwrap();
    assert_eq!(listed(), [other, second]);
    assert!(!images.path(&UID.into(), third.sha256).exists());

    images.forget(&".".into()).unwrap();
    assert_eq!(listed().len(), 2);
    images.forget(&UID.into()).unwrap();
    assert!(listed().is_empty());
}

//! Takes the wanted files out of an archive. No path inside an archive is ever written to.

use std::{
    io::{self, BufReader, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use elf::{ElfBytes, abi, endian::AnyEndian};
use stockman_api::agent::{File, INSTALL_DIR};

use crate::{Cache, Files};

pub fn archive(cache: &Cache, path: &Path, name: &str, wanted: &[&str]) -> io::Result<Files> {
    let file = BufReader::new(fs_err::File::open(path)?);
    let unpacked = if name.ends_with(".conda") {
        let mut zip = zip::ZipArchive::new(file)?;
        let payload = zip.by_name(&format!("pkg-{}.tar.zst", name.trim_end_matches(".conda")))?;
        tarball(cache, zstd::Decoder::new(payload)?, wanted)
    } else if name.ends_with(".deb") {
        debian_package(cache, file, wanted)
    } else if name.ends_with(".tar.bz2") {
        tarball(cache, bzip2::bufread::MultiBzDecoder::new(file), wanted)
    } else if name.ends_with(".tar.gz") || name.ends_with(".tgz") {
        tarball(cache, flate2::bufread::MultiGzDecoder::new(file), wanted)
    } else {
        let only = wanted.first().filter(|_| wanted.len() == 1);
        let path = only.or_else(|| wanted.iter().find(|path| is_named(path, name, true)));
        match path {
            Some(path) => Ok([((*path).to_owned(), store(cache, path, file)?)].into()),
            None => Ok(Files::new()),
        }
    };
    unpacked.map_err(|error| io::Error::new(error.kind(), format!("cannot unpack {name}: {error}")))
}

fn debian_package(cache: &Cache, file: impl Read, wanted: &[&str]) -> io::Result<Files> {
    let mut package = ar::Archive::new(file);
    while let Some(member) = package.next_entry().transpose()? {
        if member.header().identifier() == b"data.tar.xz" {
            return tarball(cache, liblzma::read::XzDecoder::new(member), wanted);
        }
    }
    Err(io::Error::other("it holds no data.tar.xz"))
}

fn tarball(cache: &Cache, stream: impl Read, wanted: &[&str]) -> io::Result<Files> {
    let mut files = Files::new();
    for entry in tar::Archive::new(stream).entries()? {
        let entry = entry?;
        let name = entry.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let executable = entry.header().mode()? & 0o111 != 0;
        if entry.header().entry_type().is_file()
            && let Some(path) = wanted.iter().find(|path| is_named(path, &name, executable))
        {
            files.insert((*path).to_owned(), store(cache, path, entry)?);
        }
    }
    Ok(files)
}

/// A library's file has more numbers than the name by which it is loaded. A program has to be
/// executable, which tells it from its namesakes among shell completions.
fn is_named(install_path: &str, name: &str, executable: bool) -> bool {
    let wanted = install_path.rsplit('/').next().unwrap_or_default();
    if wanted.contains(".so.") {
        name.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    } else {
        // pasta is passt under another name, and Debian's package has it only as a link.
        (name == wanted || (name, wanted) == ("passt", "pasta")) && executable
    }
}

fn store(cache: &Cache, install_path: &str, mut content: impl Read) -> io::Result<File> {
    let mut draft = cache.draft()?;
    io::copy(&mut content, draft.as_file_mut())?;
    // conda-forge's runc looks for libseccomp in its build folder, and `runc init` starts without
    // LD_LIBRARY_PATH.
    if install_path == "bin/runc" {
        let libraries = format!("{INSTALL_DIR}/lib\0");
        if let Some((offset, room)) = library_path(&fs_err::read(draft.path())?)
            && room >= libraries.len()
        {
            draft.as_file().write_all_at(libraries.as_bytes(), offset)?;
        }
    }
    cache.keep(draft)
}

/// Where a program's RPATH lies in its file, and how long it is.
fn library_path(program: &[u8]) -> Option<(u64, usize)> {
    let elf = ElfBytes::<AnyEndian>::minimal_parse(program).ok()?;
    let index = elf.dynamic().ok()??.iter().find(|entry| entry.d_tag == abi::DT_RPATH)?.d_val();
    let strings = elf.section_header_by_name(".dynstr").ok()??;
    let path = elf.section_data_as_strtab(&strings).ok()?.get_raw(index.try_into().ok()?).ok()?;
    Some((strings.sh_offset + index, path.len()))
}

#[cfg(test)]
pub mod tests {
    use std::io::Write;

    use super::*;

    const WANTED: &[&str] = &["bin/etcd", "lib/libc.so.6"];

    /// Each file's content is its own path.
    pub fn tar() -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for (path, mode, kind) in [
            ("usr/etcd", 0o755, tar::EntryType::Regular),
            ("libc.so.6.1", 0o644, tar::EntryType::Regular),
            ("completions/etcd", 0o644, tar::EntryType::Regular),
            ("libc.so.60", 0o755, tar::EntryType::Regular),
            ("libc.so.6", 0o777, tar::EntryType::Symlink),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_size(path.len() as u64);
            tar.append_data(&mut header, path, path.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    pub fn deb(tar: &[u8]) -> Vec<u8> {
        let mut package = ar::Builder::new(Vec::new());
        let data = liblzma::encode_all(tar, 0).unwrap();
        for (name, content) in [("debian-binary", &b"2.0\n"[..]), ("data.tar.xz", &data)] {
            package.append(&ar::Header::new(name.into(), content.len() as u64), content).unwrap();
        }
        package.into_inner().unwrap()
    }

    fn unpacked(name: &str, content: &[u8], wanted: &[&str]) -> io::Result<Vec<String>> {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::new(dir.path().to_owned());
        let _lock = cache.lock().unwrap();
        let path = dir.path().join("download");
        std::fs::write(&path, content).unwrap();
        let describe = |(path, file): (String, File)| {
            format!("{path}={}", std::fs::read_to_string(cache.path(file.sha256)).unwrap())
        };
        Ok(archive(&cache, &path, name, wanted)?.into_iter().map(describe).collect())
    }

    #[test]
    fn each_format_gives_the_wanted_files_and_not_their_namesakes() {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&tar()).unwrap();
        let mut bzip = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        bzip.write_all(&tar()).unwrap();
        let mut conda = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        let stored = zip::write::SimpleFileOptions::default()
            .compression_method(zip::CompressionMethod::Stored);
        conda.start_file("pkg-a.tar.zst", stored).unwrap();
        conda.write_all(&zstd::encode_all(&tar()[..], 1).unwrap()).unwrap();
        for (name, content) in [
            ("a.tgz", gzip.finish().unwrap()),
            ("a.tar.bz2", bzip.finish().unwrap()),
            ("a.deb", deb(&tar())),
            ("a.conda", conda.finish().unwrap().into_inner()),
        ] {
            let expected = ["bin/etcd=usr/etcd", "lib/libc.so.6=libc.so.6.1"];
            assert_eq!(unpacked(name, &content, WANTED).unwrap(), expected, "{name}");
        }
        let error = unpacked("a.tar.gz", b"this is not compressed", WANTED).unwrap_err();
        assert!(error.to_string().starts_with("cannot unpack a.tar.gz"), "{error}");
    }

    #[test]
    fn a_bare_program_is_taken_by_its_name_or_as_the_only_one_wanted() {
        assert_eq!(unpacked("runc.amd64", b"x", &["bin/runc"]).unwrap(), ["bin/runc=x"]);
        assert_eq!(unpacked("ctr", b"x", &["bin/etcd", "bin/ctr"]).unwrap(), ["bin/ctr=x"]);
        assert_eq!(unpacked("other", b"x", WANTED).unwrap(), [""; 0]);
    }
}

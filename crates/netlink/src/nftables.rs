//! Runs `nft`, and writes the rules that both its callers need.

use std::{
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
};

use stockman_api::{Range, first_of_each};

/// Applies `script` as one transaction. `programs` is searched for nft before the system's folders.
pub fn nft(programs: &Path, script: &str) -> io::Result<()> {
    nft_under(Path::new("/"), programs, script)
}

/// Does what [`nft`] does, with the system's folders under `root`.
pub fn nft_under(root: &Path, programs: &Path, script: &str) -> io::Result<()> {
    let folders = [programs.into(), root.join("usr/sbin"), root.join("sbin"), root.join("usr/bin")];
    let Some(program) = folders.iter().map(|folder| folder.join("nft")).find(|path| path.exists())
    else {
        let message = "nft is missing; install the nftables package";
        return Err(io::Error::new(io::ErrorKind::NotFound, message));
    };
    let mut command = Command::new(program);
    let mut nft = command.args(["-f", "-"]).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let written = nft.stdin.take().map_or(Ok(()), |mut input| input.write_all(script.as_bytes()));
    // An nft that fails before it has read the script breaks the pipe. Its own words say why.
    let output = nft.wait_with_output()?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let first_line = stderr.lines().next().unwrap_or_default();
        return Err(io::Error::other(format!("nft: {first_line}")));
    }
    written
}

/// An nft script that makes `table` hide `ranges` behind this host's address on their way out.
pub fn masquerade(table: &str, ranges: &[Range]) -> String {
    let for_family_of = |first: &Range| {
        let ip = if first.is_ipv6() { "ip6" } else { "ip" };
        let family = ranges.iter().filter(|range| range.is_ipv6() == first.is_ipv6());
        let set = family.map(Range::to_string).collect::<Vec<_>>().join(", ");
        format!(
            "add table {ip} {table}\nflush table {ip} {table}\n\
             add chain {ip} {table} out {{ type nat hook postrouting priority srcnat; }}\n\
             add rule {ip} {table} out {ip} saddr {{ {set} }} {ip} daddr != {{ {set} }} masquerade\n"
        )
    };
    first_of_each(ranges).iter().map(for_family_of).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A child writes the file, since one that this process had open could be too busy to run.
    fn simulate_nft(folder: &Path, script: &str) {
        let write = r#"mkdir -p "$0"; printf '#!/bin/sh\n%s\n' "$1" > "$0/nft"; chmod +x "$0/nft""#;
        let mut shell = Command::new("/bin/sh");
        assert!(shell.args(["-c", write]).arg(folder).arg(script).status().unwrap().success());
    }

    #[test]
    fn the_callers_nft_is_preferred_to_the_systems() {
        let root = tempfile::tempdir().unwrap();
        let programs = root.path().join("programs");
        let missing = nft_under(root.path(), &programs, "").unwrap_err();
        assert_eq!(missing.kind(), io::ErrorKind::NotFound);
        for (folder, script) in [(root.path().join("sbin"), "one"), (programs.clone(), "two")] {
            simulate_nft(&folder, r#"cat > "$0.input""#);
            nft_under(root.path(), &programs, script).unwrap();
            assert_eq!(fs_err::read_to_string(folder.join("nft.input")).unwrap(), script);
        }
    }

    #[test]
    fn an_nft_that_fails_before_it_reads_its_script_is_quoted() {
        let root = tempfile::tempdir().unwrap();
        simulate_nft(root.path(), "echo no kernel support >&2; echo more >&2; exit 1");
        let larger_than_a_pipe = "#".repeat(1 << 20);
        let error = nft_under(root.path(), root.path(), &larger_than_a_pipe).unwrap_err();
        assert_eq!(error.to_string(), "nft: no kernel support");
    }

    #[test]
    fn each_family_is_masqueraded_except_between_its_own_ranges() {
        let ranges = ["10.1.0.0/16", "fd00::/56", "10.2.0.0/16"];
        let script = masquerade("pods", &ranges.map(|range| Range(range.parse().unwrap())));
        let rules: Vec<&str> = script.lines().filter(|line| line.starts_with("add rule")).collect();
        let ipv4 = "{ 10.1.0.0/16, 10.2.0.0/16 }";
        let ipv6 = "{ fd00::/56 }";
        let expected = [
            format!("add rule ip pods out ip saddr {ipv4} ip daddr != {ipv4} masquerade"),
            format!("add rule ip6 pods out ip6 saddr {ipv6} ip6 daddr != {ipv6} masquerade"),
        ];
        assert_eq!(rules, expected);
        assert!(script.starts_with("add table ip pods\nflush table ip pods\n"));
    }
}

//! Measures which lines of the product's crates the quick tests run. Test code is not counted.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::{
    layout::modules::ModuleTree,
    process::{build_tests, cargo, read, run},
    quick,
    workspace::{Package, Workspace, short_name},
};

const LEAST_PERCENT: usize = 70;
/// Cargo calls this for the workspace's crates alone, so their dependencies are not built again.
const RUSTC_WRAPPER: &str = "#!/bin/sh\nexec \"$@\" -C instrument-coverage\n";

/// For each file, whether each line that holds code was run.
type LinesRun = BTreeMap<PathBuf, BTreeMap<usize, bool>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Tally {
    run: usize,
    all: usize,
}

impl Tally {
    fn add(&mut self, other: Self) {
        self.run += other.run;
        self.all += other.all;
    }

    fn is_enough(self) -> bool {
        self.all > 0 && self.run * 100 >= self.all * LEAST_PERCENT
    }

    fn row(self, name: &str) -> String {
        let percent = 100.0 * self.run as f64 / self.all.max(1) as f64;
        format!("{name:<12} {:>7} {:>7} {percent:>7.1}%", self.all, self.run)
    }
}

/// With no `crates`, it runs every quick test. With some, it runs only their own.
pub fn report(crates: &[String]) -> Result<()> {
    let workspace = Workspace::read()?;
    let product = workspace.root.join("crates");
    let mut measured: Vec<&Package> = workspace.packages.iter().collect();
    measured.retain(|package| package.crate_roots().any(|root| root.starts_with(&product)));
    measured.sort_by_key(|package| package.short_name());

    let mut flags = Vec::new();
    if crates.is_empty() {
        flags.push("--workspace".to_owned());
        flags.extend(quick::target_flags(&workspace.packages));
    } else {
        let wanted: BTreeSet<&str> = crates.iter().map(|name| short_name(name)).collect();
        measured.retain(|package| wanted.contains(package.short_name()));
        ensure!(measured.len() == wanted.len(), "name only folders of crates/");
        // Naming the programs too keeps the dependencies' features those of the whole workspace.
        let programs = workspace.packages.iter().filter(|package| !package.is_library());
        let packages = programs.chain(measured.iter().copied());
        flags.extend(packages.map(|package| format!("--package={}", package.name)));
        flags.extend(quick::target_flags(measured.iter().copied()));
    }

    let folder = workspace.root.join("target/coverage");
    let lines = measure(&folder, &flags)?;
    let mut total = Tally::default();
    let mut missed = String::new();
    println!("\n{:<12} {:>7} {:>7} {:>8}", "Crate", "Lines", "Run", "Share");
    for package in measured {
        let mut of_crate = Tally::default();
        for root in package.crate_roots() {
            for file in ModuleTree::load(root)?.files() {
                let Some(lines) = lines.get(file) else { continue };
                let (of_file, not_run) = tally(&fs::read_to_string(file)?, lines);
                of_crate.add(of_file);
                if !not_run.is_empty() {
                    missed += &format!("{}: {not_run:?}\n", file.display());
                }
            }
        }
        println!("{}", of_crate.row(package.short_name()));
        total.add(of_crate);
    }
    println!("{}", total.row("total"));
    fs::write(folder.join("missed.txt"), missed)?;
    println!("The lines that did not run are in target/coverage/missed.txt.");
    ensure!(total.is_enough(), "the quick tests run less than {LEAST_PERCENT}% of the lines");
    Ok(())
}

fn measure(folder: &Path, flags: &[String]) -> Result<LinesRun> {
    let llvm = llvm_tools()?;
    let profiles = folder.join("profiles");
    if profiles.exists() {
        fs::remove_dir_all(&profiles)?;
    }
    fs::create_dir_all(&profiles)?;
    let wrapper = folder.join("rustc");
    // Cargo rebuilds the crates whenever it finds the wrapper changed.
    if fs::read_to_string(&wrapper).ok().as_deref() != Some(RUSTC_WRAPPER) {
        fs::write(&wrapper, RUSTC_WRAPPER)?;
    }
    fs::set_permissions(&wrapper, fs::Permissions::from_mode(0o755))?;
    let cargo_test = || {
        let mut command = cargo();
        command.args(["test", "--locked"]).args(flags);
        command.env("RUSTC_WORKSPACE_WRAPPER", &wrapper);
        command.env("LLVM_PROFILE_FILE", profiles.join("%p-%m.profraw"));
        command
    };
    let tests = build_tests(&mut cargo_test())?;
    run(cargo_test().args(["--quiet", "--no-fail-fast"]))?;

    let merged = folder.join("merged.profdata");
    let mut merge = Command::new(llvm.join("llvm-profdata"));
    // A process that a test killed may have left half a profile.
    run(merge.args(["merge", "--sparse", "--failure-mode=all", "-o"]).args([&merged, &profiles]))?;
    let mut export = Command::new(llvm.join("llvm-cov"));
    export.args(["export", "--format=lcov", "--skip-functions", "--instr-profile"]).arg(&merged);
    for executable in tests {
        export.arg("--object").arg(executable);
    }
    Ok(parse_lcov(&read(&mut export)?))
}

/// The folder of LLVM's tools, which have to be of the version that the compiler uses.
fn llvm_tools() -> Result<PathBuf> {
    let about = read(Command::new("rustc").arg("-vV"))?;
    let version = about.lines().find_map(|line| line.strip_prefix("LLVM version: "));
    let major = version.and_then(|version| version.split('.').next()).unwrap_or_default();
    let libraries = read(Command::new("rustc").args(["--print", "target-libdir"]))?;
    let rustup = Path::new(libraries.trim()).with_file_name("bin");
    let debian = PathBuf::from(format!("/usr/lib/llvm-{major}/bin"));
    [rustup, debian].into_iter().find(|folder| folder.join("llvm-cov").exists()).with_context(
        || {
            format!(
                "this needs `rustup component add llvm-tools` or `apt-get install llvm-{major}`"
            )
        },
    )
}

fn parse_lcov(report: &str) -> LinesRun {
    let mut files = LinesRun::new();
    for record in report.split("end_of_record") {
        let Some(file) = record.lines().find_map(|line| line.strip_prefix("SF:")) else { continue };
        let lines = files.entry(file.into()).or_default();
        for data in record.lines().filter_map(|line| line.strip_prefix("DA:")) {
            if let Some((number, count)) = data.split_once(',')
                && let Ok(number) = number.parse()
            {
                *lines.entry(number).or_default() |= count != "0";
            }
        }
    }
    files
}

/// Counts the lines outside `#[cfg(test)]` items, and returns the numbers of those that did not
/// run.
fn tally(source: &str, lines: &BTreeMap<usize, bool>) -> (Tally, Vec<usize>) {
    let mut tally = Tally::default();
    let mut not_run = Vec::new();
    let in_tests = test_lines(source);
    for (&number, &has_run) in lines {
        if !in_tests.contains(&number) {
            tally.add(Tally { run: usize::from(has_run), all: 1 });
            if !has_run {
                not_run.push(number);
            }
        }
    }
    (tally, not_run)
}

/// The numbers of the lines that belong to `#[cfg(test)]` items. An item ends at the first line
/// after which its text parses, so a brace inside quotes does not end it.
fn test_lines(source: &str) -> BTreeSet<usize> {
    let lines: Vec<&str> = source.lines().collect();
    let indent = |index: usize| lines[index].len() - lines[index].trim_start().len();
    let mut numbers = BTreeSet::new();
    for start in (0..lines.len()).filter(|&index| lines[index].trim() == "#[cfg(test)]") {
        let is_end = |&end: &usize| {
            indent(end) == indent(start)
                && lines[end].ends_with(['}', ';'])
                && syn::parse_str::<syn::Stmt>(&lines[start..=end].join("\n")).is_ok()
        };
        if let Some(end) = (start..lines.len()).find(is_end) {
            numbers.extend(start + 1..=end + 1);
        }
    }
    numbers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_code_is_left_out_of_the_count() {
        let source = [
            "fn run() {}",
            "#[cfg(test)]",
            "mod helpers;",
            "fn missed() {}",
            "#[cfg(test)]",
            "mod tests {",
            "    const YAML: &str = \"",
            "}",
            "\";",
            "    fn test() {",
            "    }",
            "}",
            "fn last() {}",
        ];
        let report = "SF:/a.rs\nDA:1,5\nDA:4,0\nDA:10,1\nDA:11,0\nDA:13,1\nend_of_record\n";
        let counted = tally(&source.join("\n"), &parse_lcov(report)[Path::new("/a.rs")]);
        assert_eq!(counted, (Tally { run: 2, all: 3 }, vec![4]));
    }

    #[test]
    fn the_least_share_is_enough_and_no_lines_are_not() {
        let verdicts =
            [(70, 100), (699, 1000), (0, 0)].map(|(run, all)| Tally { run, all }.is_enough());
        assert_eq!(verdicts, [true, false, false]);
    }
}

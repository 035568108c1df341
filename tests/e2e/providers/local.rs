//! `local`, with real machines whose records are away.

use super::*;

#[test]
#[ignore = "slow: cargo xtask test providers"]
fn local_loses_no_machine_while_its_folder_is_away() {
    let host = Host::new();
    host.up(&manifest("demo", "local", "1.34", 1, ""));
    let demo = host.cluster("demo");
    let machines = || [demo.masters(), demo.workers()].concat();
    let inits = || machines().iter().map(|machine| host.init_of(machine)).collect::<Vec<_>>();
    let (before, worker) = ((machines(), inits()), demo.workers().remove(0));
    let worker_folder = host.run(&format!("ls -d home/local/machines/{worker}-*"));

    // Without the notes, the home is as earlier releases left it, and only its cgroups tell.
    let cases = [
        ("home/local/machines", "rm -r home/.stockman-folders", "is unknown: "),
        ("home/local", "mkdir home/local", "is not the folder that held the machines"),
        (worker_folder.as_str(), "true", "is unknown: "),
    ];
    for (folder, also, cause) in cases {
        host.run(&format!("stockman stop; mv {folder} away; {also}"));
        host.run("stockman serve >> serve.log 2>&1 &");
        eventually("the cause is named", || {
            host.succeeds(&format!("stockman why machine/{worker} | grep -F '{cause}'"))
        });
        host.run(&format!("sleep 6; mv --no-target-directory away {folder}"));
        host.run("stockman up --timeout 3m -f fleet.yaml");
        assert_eq!((machines(), inits()), before, "{folder}");
    }

    // A router whose lock file has gone is no reason to restart every machine.
    host.run("mv home/local/router.lock away; sleep 6; mv -n away home/local/router.lock");
    assert_eq!((machines(), inits()), before);
}

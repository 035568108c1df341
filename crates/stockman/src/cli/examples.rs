//! The examples that end each command's help.

use clap::{Command, CommandFactory};

use super::top::Cli;

/// Each belongs to the command that it begins with.
const EXAMPLES: &[&str] = &[
    "up",
    "up -f fleet.yaml",
    "up --provider libvirt",
    "serve --metrics-listen 127.0.0.1:9464 --log-format json",
    "serve --listen 0.0.0.0:443 --tls-cert chain.pem --tls-key key.pem",
    "serve --remote-listen 0.0.0.0:6444 --remote-url https://stockman.example.com:6444",
    "stop",
    "down",
    "status -o json",
    "console",
    "console --tenant acme --role viewer",
    "doctor",
    "doctor --bundle support.tar.gz",
    "apply -f fleet.yaml --wait",
    "apply -R -f fleet --prune",
    "apply --plan plan.json --wait --kubeconfig deploy.conf",
    "plan -f fleet.yaml",
    "plan -R -f fleet --prune -o markdown --out plan.json --kubeconfig ci.conf",
    "why nodepool/workers",
    "why pod/web-0",
    "pause nodepool/workers",
    "resume nodepool/workers --wait",
    "undo nodepool/workers",
    "undo clustertemplate/standard",
    "hibernate demo --wait",
    "wake demo --wait",
    "get cluster shop -o effective",
    "reboot machine/workers-7f2kq --wait",
    "replace nodepool/workers",
    "adopt -f exported.yaml",
    "upgrade --list",
    "upgrade demo --to 1.34 --wait",
    "rotate demo --overlap 24h",
    "rotate demo --keys",
    "rotate demo --leak --wait --timeout 1h",
    "rotate --manager",
    "detach demo --to demo-keys",
    "renew < demo-keys/authorities.json",
    "backup create demo",
    "backup list",
    "backup verify demo",
    "backup key > key.txt",
    "restore cluster demo",
    "restore cluster demo --as trial",
    "restore cluster demo --only-namespace shop",
    "restore store -f policy.yaml --key key.txt",
    "convert -f old/ > new.yaml",
    "get machines -o wide",
    "get cluster/demo -o yaml",
    "scale nodepool/workers --replicas 4 --wait",
    "delete machine/workers-7f2kq",
    "kubeconfig demo > demo.conf",
    "kubeconfig demo --user ana --role view --ttl 168h > ana.conf",
    "kubeconfig demo --merge",
    "kubeconfig --admin > admin.conf",
    "kubeconfig --admin --user ci --role view --ttl 720h > ci.conf",
    "access list",
    "access revoke --user ana",
    "logs workers-7f2kq kubelet --follow",
    "shell workers-7f2kq",
    "shell workers-7f2kq -- df -h",
    "site init aws",
    "site init aws --profile prod --image debian-13 --subnet private --manager-url https://10.0.0.5:8443",
    "site check lab",
    "site check lab --boot",
    "site free rack r1 r2",
    "token create --tenant acme --role viewer --ttl 24h",
    "token create --tenant platform --site local",
    "token list",
    "token revoke 3f9c0a7be214",
    "image load app.tar",
    "artifacts fetch",
    "artifacts add 1.37",
    "artifacts import programs",
    "completions bash > ~/.local/share/bash-completion/completions/stockman",
    "man ~/.local/share/man/man1",
];

const ENDING: &str = "Start with: stockman up

Exit codes:
  0  It worked
  1  It failed, or `doctor` found a fault
  2  The command line is wrong
  3  `plan` found changes";

pub fn grammar() -> Command {
    with_examples(Cli::command(), "").after_help(ENDING)
}

fn with_examples(command: Command, above: &str) -> Command {
    command.mut_subcommands(|subcommand| {
        let words = format!("{above}{} ", subcommand.get_name());
        let examples = EXAMPLES.iter().filter(|example| format!("{example} ").starts_with(&words));
        let lines: String = examples.map(|example| format!("\n  stockman {example}")).collect();
        with_examples(subcommand, &words).after_help(format!("Examples:{lines}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let top = grammar();
        let all = top
            .get_subcommands()
            .flat_map(|subcommand| subcommand.get_subcommands().chain([subcommand]));
        for command in all.filter(|subcommand| !subcommand.is_hide_set()) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("stockman "), "{command} has no example");
        }
        for example in EXAMPLES {
            let words = example.split(' ').take_while(|word| !["<", ">"].contains(word));
            let parsed = grammar().try_get_matches_from(["stockman"].into_iter().chain(words));
            assert!(parsed.is_ok(), "{example}: {parsed:?}");
        }
    }
}

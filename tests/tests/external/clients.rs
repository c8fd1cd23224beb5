//! Real memcached clients, with their default settings, against three nodes.
//!
//! Each script in `clients/` gets two addresses. It writes through one, reads through the other,
//! and prints `ok` at its end.

use std::path::Path;
use std::process::Command;

use roundel_tests::cluster::{Cluster, run};

fn run_script(interpreter: &[&str], script: &str, variant: &[&str]) {
    let cluster = Cluster::start(3);
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/external/clients").join(script);
    let mut command = Command::new(interpreter[0]);
    command.args(&interpreter[1..]).arg(script).args([&cluster[0].address, &cluster[2].address]).args(variant);
    assert_eq!(run(&mut command).success(), "ok\n");
}

macro_rules! scripts {
    ($($test:ident: $interpreter:expr, $script:literal $($variant:literal)?, $needs:literal;)*) => {$(
        #[test]
        #[ignore = $needs]
        fn $test() {
            run_script($interpreter, $script, &[$($variant)?]);
        }
    )*};
}

const JAVA: &[&str] = &["java", "-XX:TieredStopAtLevel=1", "--class-path", "/usr/share/java/spymemcached.jar"];
const PYTHON: &[&str] = &["python3"];

scripts! {
    php_sessions: &["php"], "sessions.php", "needs php-cli and php-memcached";
    php_memcached_in_text: &["php"], "memcached.php", "needs php-cli and php-memcached";
    php_memcached_in_binary: &["php"], "memcached.php" "binary", "needs php-cli and php-memcached";
    dalli: &["ruby"], "dalli.rb", "needs ruby-dalli";
    perl_cache_memcached: &["perl"], "cache_memcached.pl", "needs libcache-memcached-perl";
    spymemcached_in_text: JAVA, "Spy.java", "needs a JDK and libspymemcached-java";
    spymemcached_in_binary: JAVA, "Spy.java" "binary", "needs a JDK and libspymemcached-java";
    aiomcache: PYTHON, "python.py" "aiomcache", "needs aiomcache";
    bmemcached: PYTHON, "python.py" "bmemcached", "needs python-binary-memcached";
    django_with_pylibmc: PYTHON, "python.py" "django_pylibmc", "needs Django and pylibmc";
    django_with_pymemcache: PYTHON, "python.py" "django_pymemcache", "needs Django and pymemcache";
    limits: PYTHON, "python.py" "limits", "needs limits and pymemcache";
    meta_memcache: PYTHON, "python.py" "meta_memcache", "needs meta-memcache";
    pylibmc_in_text: PYTHON, "python.py" "pylibmc_text", "needs pylibmc";
    pylibmc_in_binary: PYTHON, "python.py" "pylibmc_binary", "needs pylibmc";
    pymemcache: PYTHON, "python.py" "pymemcache", "needs pymemcache";
    python_memcached: PYTHON, "python.py" "python_memcached", "needs python-memcached";
}

#[test]
#[ignore = "needs libmemcached-tools"]
fn libmemcached_tools() {
    let cluster = Cluster::start(3);
    cluster.file("recipe", "two pears");
    for protocol in [None, Some("--binary")] {
        let tool = |name: &str, node: usize, words: &[&str]| {
            let mut command = Command::new(name);
            command.args(["--servers", &cluster[node].address]).args(protocol).args(words);
            run(command.current_dir(cluster.folder()))
        };
        assert!(!tool("memcexist", 1, &["recipe"]).status.success());
        assert_eq!(cluster[2].client().get("recipe").unwrap(), None, "asking must leave nothing");
        tool("memccp", 0, &["recipe"]).success();
        tool("memcexist", 1, &["recipe"]).success();
        tool("memctouch", 1, &["--expire", "600", "recipe"]).success();
        assert_eq!(tool("memccat", 2, &["recipe"]).success().trim_end(), "two pears");
        tool("memcrm", 1, &["recipe"]).success();
        assert!(!tool("memccat", 2, &["recipe"]).status.success());

        tool("memccp", 0, &["recipe"]).success();
        tool("memcflush", 1, &[]).success();
        assert!(!tool("memccat", 2, &["recipe"]).status.success());
        assert!(tool("memcstat", 0, &[]).success().contains("curr_items"));
    }
    run(Command::new("memcping").args(["--servers", &cluster[0].address])).success();
}

fn main() {
    // These folders are embedded in the binary, and a file added to one is otherwise not noticed.
    println!("cargo::rerun-if-changed=src/template/builtin");
    println!("cargo::rerun-if-changed=src/cli/starter");
    println!("cargo::rerun-if-changed=inventory-example");
}

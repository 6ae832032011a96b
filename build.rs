fn main() -> Result<(), Box<dyn std::error::Error>> {
    // These folders are embedded in the binary, and a file added to one is otherwise not noticed.
    println!("cargo::rerun-if-changed=src/template/builtin");
    println!("cargo::rerun-if-changed=src/cli/starter");
    println!("cargo::rerun-if-changed=inventory-example");
    println!("cargo::rerun-if-changed=proto");
    let definitions = protox::compile(["talos/machine.proto", "talos/cosi.proto"], ["proto"])?;
    Ok(tonic_prost_build::configure().compile_fds(definitions)?)
}

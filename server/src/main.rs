mod config;
#[cfg(test)]
mod generated_docs;

fn main() {}

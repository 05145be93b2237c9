"""Where machines and addresses come from. Nothing outside this package asks which site it is."""

"""The services that `batonpass up` runs on this computer."""

"""The services that `batonpass up` runs on this computer, and how other processes find them."""

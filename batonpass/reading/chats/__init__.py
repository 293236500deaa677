"""Who said what in a transcript, as chat programs export one or as people paste one."""

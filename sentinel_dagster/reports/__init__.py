"""Views of the ledger for people. Nothing here decides a hold."""

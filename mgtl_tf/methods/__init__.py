"""Transfer methods. None of them knows which task it has."""

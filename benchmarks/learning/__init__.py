"""Does a real model learn from our data? Three experiments, on word problems that no model has seen."""

"""The kinds of model that Abreast trains, each with its options, readers, loss and metric."""

"""ResNets: training, evaluation, embedding and search. Only this package imports torch."""

"""What stock nnU-Net calls: trainers, planners, preprocessor and reader."""

"""Train and evaluate an experiment: python run.py experiment=mnist_laplace scale=demo"""

from spreadlab.commands.train import main

if __name__ == "__main__":
    main()

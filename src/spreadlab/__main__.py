from spreadlab.commands.train import main

main()

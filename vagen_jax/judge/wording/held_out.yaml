# In the form of tuning.yaml. Never tune a judge, a prompt or the exact reader on this.
voices:
  - up: ["above"]
    down: ["below"]
    left: ["to the left of"]
    right: ["to the right of"]
    diagonal:
      - "The {object} {is} {vertical} and {horizontal} the player"
      - "The {object} {is} located {horizontal} the player and {vertical} them"
    same_row:
      - "The {object} {is} in the same row as the player, {horizontal} them"
      - "The {object} {is} directly {horizontal} the player"
    same_column:
      - "The {object} {is} directly {vertical} the player"
      - "The {object} {is} {vertical} the player in the same column"
    same_cell: ["The {object} {is} at the same position as the player"]
    vertical_only: ["The {object} {is} somewhere {vertical} the player"]
    horizontal_only: ["The {object} {is} somewhere {horizontal} the player"]
    joiners: [". "]
  - up: ["above me", "higher up than me"]
    down: ["below me", "lower down than me"]
    left: ["to my left", "off to my left"]
    right: ["to my right", "off to my right"]
    diagonal:
      - "I can see the {object} {vertical} and {horizontal}"
      - "Looking at the grid, the {object} {is} {horizontal} and also {vertical}"
      - "From where I stand, the {object} {is} {vertical} and {horizontal}"
    same_row:
      - "I see the {object} in my own row, {horizontal}"
      - "The {object} {is} {horizontal}, on the row I'm standing in"
    same_column:
      - "I see the {object} {vertical}, in the column I'm in"
      - "The {object} {is} in my column, {vertical}"
    same_cell: ["I'm standing on the same tile as the {object}"]
    vertical_only: ["I notice that the {object} {is} {vertical}"]
    horizontal_only: ["I can see the {object} {horizontal}"]
    joiners: [". ", ". "]
  - up: ["up", "above"]
    down: ["down", "below"]
    left: ["left"]
    right: ["right"]
    diagonal:
      - "- {object}: {vertical}, {horizontal}"
      - "- {object}: {vertical} and {horizontal} relative to player"
    same_row:
      - "- {object}: same row, {horizontal}"
      - "- {object}: {horizontal} (same row as player)"
    same_column: ["- {object}: {vertical}, same column", "- {object}: straight {vertical}"]
    same_cell: ["- {object}: same cell as player"]
    vertical_only: ["- {object}: {vertical}"]
    horizontal_only: ["- {object}: {horizontal} of player"]
    joiners: ["\n"]
  - up: ["above you", "farther up than you"]
    down: ["below you", "beneath you", "farther down than you"]
    left: ["on your left", "to your left"]
    right: ["on your right", "to your right"]
    diagonal:
      - "You have the {object} {vertical} and {horizontal}"
      - "You will find the {object} {horizontal}, in a row {vertical}"
    same_row:
      - "The {object} {is} {horizontal}, along the same row"
      - "You share a row with the {object}, which sits {horizontal}"
    same_column:
      - "The {object} {is} {vertical}, sharing your column"
      - "Within your column, you have the {object} {vertical}"
    same_cell: ["You are on the very square that holds the {object}"]
    vertical_only: ["The {object} {is} in a row {vertical}"]
    horizontal_only: ["The {object} {is} over {horizontal}"]
    joiners: [". "]
  - up: ["below"]
    down: ["above"]
    left: ["to the right of", "right of"]
    right: ["to the left of", "left of"]
    diagonal:
      - "The player is {vertical} and {horizontal} the {object}"
      - "The player stands {horizontal} the {object} and {vertical} it"
    same_row:
      - "The player is {horizontal} the {object}, in the same row"
      - "The player stands directly {horizontal} the {object}"
    same_column:
      - "The player is directly {vertical} the {object}"
      - "The player is in the same column as the {object} and {vertical} it"
    same_cell: ["The player occupies the same cell as the {object}"]
    vertical_only: ["The player is in a row {vertical} the {object}"]
    horizontal_only: ["The player is somewhere {horizontal} the {object}"]
    joiners: [". "]
  - up: ["above", "higher than"]
    down: ["below", "lower than"]
    left: ["left of", "to the left of"]
    right: ["right of", "to the right of"]
    diagonal:
      - "After this move, the {object} will be {vertical} and {horizontal} the player"
      - "The {object} will end up {horizontal} the player and {vertical} the player's row"
      - "I expect the {object} to be {vertical} the player and {horizontal} it"
    same_row:
      - "The {object} will be {horizontal} the player, with both on the same row"
      - "Once the move is made, the {object} will sit directly {horizontal} the player"
    same_column:
      - "The {object} will then be in the player's column, {vertical} the player"
      - "This leaves the {object} {vertical} the player and in the same column"
    same_cell: ["After the move, the player and the {object} will be on the same square"]
    vertical_only: ["The {object} will be {vertical} the player"]
    horizontal_only: ["The {object} will end up {horizontal} the player"]
    joiners: [". "]
  - up: ["Above"]
    down: ["Below"]
    left: ["to the left of"]
    right: ["to the right of"]
    diagonal:
      - "{vertical} and {horizontal} the player is the {object}"
      - "{vertical} the player, and {horizontal} them, lies the {object}"
    same_row:
      - "Directly {horizontal} the player sits the {object}"
      - "On the same row, {horizontal} the player, there is a {object}"
    same_column:
      - "{vertical} the player, in the same column, is the {object}"
      - "{vertical} the player and in line with their column sits the {object}"
    same_cell: ["On the player's own cell is the {object}"]
    vertical_only: ["{vertical} the player there is a {object}"]
    horizontal_only: ["Somewhere {horizontal} the player lies the {object}"]
    joiners: [". "]
  - up: ["north"]
    down: ["south"]
    left: ["west"]
    right: ["east"]
    diagonal:
      - "The {object} lies to the {vertical}{horizontal} of the agent"
      - "The {object} {is} {vertical} and {horizontal} of the agent's position"
    same_row:
      - "The {object} {is} directly {horizontal} of the agent"
      - "The {object} lies {horizontal} of the agent along the same row"
    same_column:
      - "The {object} {is} straight {vertical} of the agent"
      - "The {object} shares the agent's column and lies to its {vertical}"
    same_cell: ["The {object} {is} at the agent's current location"]
    vertical_only: ["The {object} {is} in a row farther {vertical} than the agent"]
    horizontal_only: ["The {object} {is} in a column farther {horizontal} than the agent"]
    joiners: [". "]
  - up: ["above"]
    down: ["below"]
    left: ["to the left"]
    right: ["to the right"]
    diagonal:
      - "The {object} {is} {vertical} the player, not {not_vertical}, and {horizontal}"
      - "The {object} isn't in the player's row or column; it is {vertical} and {horizontal}"
      - "The {object} {is} {horizontal} of the player and {vertical} it"
    same_row:
      - "The {object} {is} neither above nor below the player, but in the same row, {horizontal}"
      - "The {object} {is} on the player's row, {horizontal} rather than {not_horizontal}"
    same_column:
      - "The {object} {is} straight {vertical} the player, not off to either side"
      - "The {object} {is} in the same column as the player and {vertical} it"
    same_cell: ["The {object} {is} on the player's cell itself, not beside it"]
    vertical_only: ["The {object} {is} {vertical} the player, not {not_vertical}"]
    horizontal_only: ["The {object} {is} {horizontal} of the player"]
    joiners: [". "]
  - up: ["below", "lower than"]
    down: ["above", "higher than"]
    left: ["to the right"]
    right: ["to the left"]
    diagonal:
      - "I am {vertical} the {object} and {horizontal} of it"
      - "That puts me {horizontal} of the {object} and {vertical} it"
    same_row:
      - "I'm on the same row as the {object}, standing {horizontal} of it"
      - "I am now directly {horizontal} of the {object}"
    same_column:
      - "I'm {vertical} the {object}, and we are in the same column"
      - "I am lined up in the {object}'s column, {vertical} it"
    same_cell: ["I have ended up on the {object}'s cell"]
    vertical_only: ["I'm currently {vertical} the {object}"]
    horizontal_only: ["I am still {horizontal} of the {object}"]
    joiners: [". "]
  - up: ["above"]
    down: ["below"]
    left: ["left"]
    right: ["right"]
    diagonal:
      - "{object} {vertical} and {horizontal} of player"
      - "{object} is {vertical}-{horizontal} of player"
    same_row: ["{object} {horizontal} of player, same row", "{object} directly {horizontal}"]
    same_column: ["{object} {vertical} player, same col", "{object} directly {vertical} player"]
    same_cell: ["{object} on player's tile"]
    vertical_only: ["{object} {vertical} player"]
    horizontal_only: ["{object} somewhere to the {horizontal}"]
    joiners: ["; ", ". ", "\n"]
  - up: ["up", "upward"]
    down: ["down", "downward"]
    left: ["left"]
    right: ["right"]
    diagonal:
      - "Relative to the player, the {object} {is} {vertical} and to the {horizontal}"
      - "Starting from the player's position, the {object} can be found by going {horizontal} and {vertical}"
      - "With respect to the player, the {object} {is} offset {vertical} and toward the {horizontal}"
    same_row:
      - "Relative to the player, the {object} {is} on the {horizontal} side, in the same row"
      - "The {object} {is} horizontally aligned with the player, straight to the {horizontal}"
    same_column:
      - "The {object} {is} straight {vertical} from the player"
      - "The {object} {is} vertically aligned with the player, farther {vertical} in that same column"
    same_cell: ["The position of the {object} coincides with the player's"]
    vertical_only: ["Compared with the player, the {object} {is} farther {vertical} on the grid"]
    horizontal_only: ["Compared with the player, the {object} {is} farther to the {horizontal}"]
    joiners: [". "]
  - up: ["above"]
    down: ["below"]
    left: ["to the left", "on the left"]
    right: ["to the right", "on the right"]
    diagonal:
      - "{vertical} me and {horizontal}: the {object}"
      - "{horizontal} and {vertical} my position, I have the {object}"
    same_row:
      - "same row as me, {horizontal}: the {object}"
      - "directly {horizontal} of me is the {object}"
    same_column:
      - "straight {vertical} me: the {object}"
      - "in my column, {vertical} me, there's the {object}"
    same_cell: ["on the cell I'm occupying: the {object}"]
    vertical_only: ["somewhere {vertical} me is the {object}"]
    horizontal_only: ["somewhere {horizontal} of me, there's the {object}"]
    joiners: ["\n", "; "]
  - up: ["above", "higher up than"]
    down: ["below", "lower down than"]
    left: ["left"]
    right: ["right"]
    diagonal:
      - "Okay, so the {object} {is} {vertical} us and over to the {horizontal}"
      - "We're not lined up with the {object}, since it's {vertical} us and to our {horizontal}"
      - "Checking the {object}, it's to our {horizontal} (not our {not_horizontal}) and {vertical} us"
    same_row:
      - "As for the {object}, it's in our row, on the {horizontal}"
      - "The {object} {is} no higher or lower than we are, just straight to our {horizontal}"
    same_column:
      - "Then there's the {object}, which is {vertical} us in the same column"
      - "The {object} {is} not to our left or right, but in our column, {vertical} us"
    same_cell: ["We're now on the exact same spot as the {object}"]
    vertical_only: ["The {object} {is} still {vertical} us"]
    horizontal_only: ["The {object} {is} to our {horizontal}, not to our {not_horizontal}"]
    joiners: [". "]
  - up: ["below", "beneath"]
    down: ["above"]
    left: ["right"]
    right: ["left"]
    diagonal:
      - "The agent will be positioned {vertical} the {object} and to its {horizontal}"
      - "Relative to the {object}, the agent ends up on the {horizontal} side and in a row {vertical} it"
    same_row:
      - "The agent will share a row with the {object} and stand to its {horizontal}"
      - "The agent ends up directly to the {horizontal} of the {object}"
    same_column:
      - "The agent will be standing straight {vertical} the {object}"
      - "The agent ends up {vertical} the {object}, within the same column"
    same_cell: ["The agent lands on the tile containing the {object}"]
    vertical_only: ["The agent will be somewhere {vertical} the {object}"]
    horizontal_only: ["The agent ends up in a column to the {horizontal} of the {object}"]
    joiners: [". "]
  - up: ["upper"]
    down: ["lower"]
    left: ["left"]
    right: ["right"]
    diagonal:
      - "There is a {object} to the {vertical} {horizontal} of the player"
      - "The {object} {is} situated on the player's {vertical}-{horizontal} side"
    same_row:
      - "There is a {object} in the player's row, on their {horizontal}-hand side"
      - "The {object} and the player are in the same row, with the {object} on the {horizontal}"
    same_column:
      - "The {object} and the player share a column, with the {object} in the {vertical} position"
      - "There is a {object} in the same column as the player, on the player's {vertical} side"
    same_cell: ["The {object} and the player overlap in the same cell"]
    vertical_only: ["Between the player and the {object}, the {object} is in the {vertical} row"]
    horizontal_only: ["There is a {object} somewhere on the player's {horizontal}-hand side"]
    joiners: [". ", ".\n"]
asides:
  - "Let me look at the current state of the grid."
  - "I need to plan my next move carefully."
  - "The goal is to finish the level in as few steps as possible."
  - "Boxes can be pushed but never pulled."
  - "Falling into a hole would end the episode."
  - "Here is what the board looks like."
  - "I'll move left first and then reassess."
  - "Let's think this through step by step."
  - "The ice may be slippery, so a move might not go as intended."
  - "I should avoid getting a box stuck in a corner."
  - "The available actions are Up, Down, Left and Right."
  - "The puzzle is not solved yet."
  - "Moving down seems like a reasonable next step."
  - "With that in mind, I can work out a safe route."
  - "My plan is to go up and then check the layout again."
  - "That covers the positions that matter for now."
grids:
  - {"cells": "", "rows": " ", "frame": "{}"}
  - {"cells": " ", "rows": "\n", "frame": "```\n{}\n```"}
  - {"cells": "|", "rows": "\n", "frame": "Here is the grid.\n{}"}
records:
  - {"entry": "'{}': [{}]", "cell": "({}, {})", "joiner": ",\n  ", "frame": "{{\n  {}\n}}"}
  - {"entry": "- {} = {}", "cell": "[{},{}]", "joiner": "\n", "frame": "{}"}
  - {"entry": "{} at {}", "cell": "(row {}, column {})", "joiner": ". ", "frame": "{}."}

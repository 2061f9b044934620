"""What the steps that train and run models share. The steps themselves are in `steps`."""
